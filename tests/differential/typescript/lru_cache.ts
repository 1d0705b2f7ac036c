interface Cache<K, V> {
  get(key: K): V | undefined
  set(key: K, value: V): this
  readonly size: number
}

class Link<K, V> {
  next: Link<K, V> | null = null
  previous: Link<K, V> | null = null
  constructor(public key: K, public value: V) {}
}

export class Lru<K, V> implements Cache<K, V>, Iterable<[K, V]> {
  private static made = 0
  #links = new Map<K, Link<K, V>>()
  private head!: Link<K, V>
  private room = this.capacity
  public hits?: number

  constructor(private readonly capacity: number = 2) {
    Lru.made++
  }

  get size(): number { return this.#links.size }

  get(key: K): V | undefined {
    const link = this.#links.get(key)
    if (!link) return undefined
    this.hits = (this.hits ?? 0) + 1
    this.#links.delete(key)
    this.#links.set(key, link)
    return link.value
  }

  set(key: K, value: V): this {
    if (this.size >= this.room) this.#links.delete(this.#links.keys().next().value as K)
    this.#links.set(key, (this.head = new Link(key, value)))
    return this
  }

  public *[Symbol.iterator](): Iterator<[K, V]> {
    for (const [key, { value }] of this.#links) yield [key, value]
  }
}

export function main(): unknown[] {
  const cache = new Lru<string, number>()
  cache.set('a', 1).set('b', 2).get('a')
  cache.set('c', 3)
  return [[...cache], Object.keys(cache)]
}

console.log(JSON.stringify(main()))
