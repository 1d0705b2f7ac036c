// What each child erases before its call arrives.
interface Row { readonly id: number; tags?: string[]; kind: "a" | "b" }
type Pair<T> = [T, (key: string) => Record<string, T>];
enum Level { Low, High = 2 }
class Store<T extends Row> {
  private rows = new Map<number, T>();
  constructor(public level: Level) {}
  get(id: number): T { return this.rows.get(id)!; }
}
function main({ rows }: { rows: Row[] }): unknown {
  for (let n = 0; n < 2; n++) if (!rows[n]) throw new Error(`${n / 2}`);
  const ids = rows.map((row) => (row.id > 1 ? [row] : null));
  return { ids } as object;
}
