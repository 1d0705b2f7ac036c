const enum Kind { Number, Operator, Bracket }

type Operator = "+" | "-" | "*" | "/";
type Token =
  | { kind: Kind.Number; value: number }
  | { kind: Kind.Operator; value: Operator }
  | { kind: Kind.Bracket; value: "(" | ")" };

const PRECEDENCE: Readonly<Record<Operator, number>> = { "+": 1, "-": 1, "*": 2, "/": 2 };
const APPLY: { [K in Operator]: (a: number, b: number) => number } = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
};

function isOperator(text: string): text is Operator {
  return /^[-+*/]$/.test(text);
}

function assertNever(value: never): never {
  throw new Error(`unexpected ${JSON.stringify(value)}`);
}

function assertDefined<T>(value: T | undefined, what = "value"): asserts value is T {
  if (value === undefined) throw new RangeError(`missing ${what}`);
}

function* tokenize(text: string): Generator<Token, void, undefined> {
  for (const [piece] of text.matchAll(/\d+(?:\.\d+)?|\S/g)) {
    if (isOperator(piece)) yield { kind: Kind.Operator, value: piece };
    else if (piece === "(" || piece === ")") yield { kind: Kind.Bracket, value: piece };
    else yield { kind: Kind.Number, value: Number(piece) };
  }
}

function evaluate(text: string): number;
function evaluate(text: string[]): number[];
function evaluate(text: string | string[]): number | number[] {
  if (Array.isArray(text)) return text.map((each) => evaluate(each));
  const values: number[] = [], waiting: (Operator | "(")[] = [];
  const reduce = (): void => {
    const b = values.pop(), a = values.pop()!;
    assertDefined(b);
    values.push(APPLY[waiting.pop() as Operator](a, b));
  };
  for (const token of tokenize(text)) {
    switch (token.kind) {
      case Kind.Number:
        values.push(token.value);
        break;
      case Kind.Operator: {
        while (PRECEDENCE[waiting.at(-1) as Operator] >= PRECEDENCE[token.value]) reduce();
        waiting.push(token.value);
        break;
      }
      case Kind.Bracket:
        if (token.value === "(") waiting.push("(");
        else {
          while (waiting[waiting.length - 1] !== "(") reduce();
          waiting.pop();
        }
        break;
      default:
        assertNever(token);
    }
  }
  while (waiting.length > 0) reduce();
  return values[0]!;
}

const main = () => evaluate(["1 + 2 * 3", "(8 - 2) / 4"]);
console.log(main());
