const { hostname: host, port } = new URL(process.env.SITE);
const stripe = require("stripe")("sk_test_key", { host, port, protocol: "http", maxNetworkRetries: 0 });

const header = stripe.webhooks.generateTestHeaderString({ payload: '{"id":"evt"}', secret: "whsec" });
console.log(stripe.webhooks.constructEvent('{"id":"evt"}', header, "whsec"));
stripe.customers.create({ email: "a@example.com", metadata: { tier: 2 } }).then((seen) => {
  console.log(seen.method, seen.path, seen.headers.authorization, seen.body);
});
