type DeepPartial<T> = T extends object ? { [K in keyof T]?: DeepPartial<T[K]> } : T;
type Getters<T> = { readonly [K in keyof T as `get${Capitalize<string & K>}`]-?: () => T[K] };
type Unwrap<T> = T extends Promise<infer U> ? U : T extends (...args: any[]) => infer R ? R : never;
type Point = [x: number, y: number, label?: string];
type Constructor<T = {}> = new (...args: any[]) => T;

const COLOURS = ["red", "green"] as const;
type Colour = (typeof COLOURS)[number];

enum Access { None = 0, Read = 1 << 0, Write = 1 << 1, All = Read | Write }

function groupBy<T, K extends PropertyKey>(items: readonly T[], key: (item: T) => K): Record<K, T[]> {
  return items.reduce((groups, item) => {
    (groups[key(item)] ||= []).push(item);
    return groups;
  }, {} as Record<K, T[]>);
}

const pick = <T extends object, K extends keyof T>(from: T, ...keys: K[]): Pick<T, K> =>
  Object.fromEntries(keys.map((key) => [key, from[key]])) as unknown as Pick<T, K>;

const compare = <T,>(a: T, b: T): -1 | 0 | 1 => (a < b ? -1 : a > b ? 1 : 0);
const sleep = (ms: number): Promise<void> => new Promise<void>((resolve) => setTimeout(resolve, ms));

async function retry<T>(
  task: (attempt: number) => Promise<T>,
  { attempts = 3, delay = 0 }: { attempts?: number; delay?: number } = {},
): Promise<T> {
  let last: Error | undefined;
  for (let attempt = 1; attempt <= attempts; ++attempt) {
    try {
      return await task(attempt);
    } catch (error) {
      last = error instanceof Error ? error : new Error(String(error));
      if (delay) await sleep(delay * 2 ** attempt);
    }
  }
  throw last;
}

function search(sorted: number[], wanted: number): number {
  let [low, high]: [number, number] = [0, sorted.length - 1];
  while (low <= high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] === wanted) return middle;
    sorted[middle] < wanted ? (low = middle + 1) : (high = middle - 1);
  }
  return -1;
}

async function main(): Promise<{
  [name: string]: unknown;
}> {
  const points: Point[] = [[3, 4], [1, 2, "a"]];
  const tries = await retry(async (n): Promise<number> => (n < 2 ? Promise.reject("no") : n));
  return {
    tries,
    groups: groupBy<Colour, number>([...COLOURS], (colour) => colour.length),
    picked: pick({ a: 1, b: 2 }, "a"),
    sorted: points.map(([x]) => x).sort(compare),
    found: `at ${search([1, 5, 9], 9) as number} of ${points.map((p: Point) => `<${p[2]?.length ?? 0}>`)}`,
    Access,
  };
}

main().then((value) => console.log(JSON.stringify(value)));
