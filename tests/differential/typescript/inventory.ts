// A warehouse with typed events.
enum Status {
  Pending = "pending",
  Shipped = "shipped",
  Cancelled = "cancelled",
}

enum Priority { Low, Normal = 5, High }

interface Item {
  readonly sku: string;
  name: string;
  price: number;
  tags?: string[];
}

interface Order {
  id: number;
  lines: Array<{ item: Item; quantity: number }>;
  status: Status;
  priority: Priority;
}

type Result<T, E = string> = { ok: true; value: T } | { ok: false; error: E };
type Listener<T> = (event: T) => void;

class OutOfStock extends Error {
  constructor(public readonly sku: string, public missing: number) {
    super(`${sku} is short by ${missing}`);
    this.name = "OutOfStock";
  }
}

abstract class Repository<T extends { id: number }> {
  protected readonly rows = new Map<number, T>();
  private listeners: Listener<T>[] = [];

  abstract validate(row: T): Result<T>;

  subscribe(listener: Listener<T>): () => void {
    this.listeners.push(listener);
    return () => {
      this.listeners = this.listeners.filter((it) => it !== listener);
    };
  }

  save(row: T): Result<T> {
    const checked = this.validate(row);
    if (checked.ok) {
      this.rows.set(row.id, row);
      for (const listener of this.listeners) listener(row);
    }
    return checked;
  }

  get size(): number {
    return this.rows.size;
  }
}

class Orders extends Repository<Order> {
  constructor(private stock: Record<string, number>) {
    super();
  }

  override validate(order: Order): Result<Order> {
    try {
      for (const { item, quantity } of order.lines) {
        const left = this.stock[item.sku] ?? 0;
        if (left < quantity) throw new OutOfStock(item.sku, quantity - left);
      }
      return { ok: true, value: order };
    } catch (error: unknown) {
      return { ok: false, error: (error as Error).message };
    }
  }

  total(id: number): number {
    const { lines } = this.rows.get(id)!;
    return lines.reduce<number>((sum, line) => sum + line.item.price * line.quantity, 0);
  }
}

const pen = { sku: "P1", name: "Pen", price: 1.5 } satisfies Item;

function main(): object {
  const orders = new Orders({ P1: 10 });
  const seen: number[] = [];
  orders.subscribe(({ id }: Order) => void seen.push(id));
  const results = [4, 40].map((quantity, id): Result<Order> =>
    orders.save({ id, lines: [{ item: pen, quantity }], status: Status.Pending, priority: Priority.High }),
  );
  return { results, seen, size: orders.size, total: orders.total(0).toFixed(2), Priority };
}

console.log(JSON.stringify(main()));
