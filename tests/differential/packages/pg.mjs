import pg from "pg";

const client = new pg.Client(process.env.DATABASE);
await client.connect();
const { rows } = await client.query("select $1::text as name, 2 ^ 10 as n, array[1, 2] as list, $2::jsonb as doc", ["é'", { a: null }]);
console.log(rows);
await client.query("select 1 / 0").catch((error) => console.log(error.code));
await client.end();
