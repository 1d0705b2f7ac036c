import { z } from "zod";

const schema = z.object({ email: z.email(), age: z.coerce.number().int().min(0).default(18) });
console.log(schema.parse({ email: "a@example.com" }), schema.safeParse({ email: "a", age: -1 }).error.issues);
