const axios = require("axios");
const { Agent } = require("https");

async function run() {
  const { data, status } = await axios.post(`${process.env.SITE}/items`, { n: 1 }, { params: { q: "é" } });
  console.log(status, data.path, data.body, data.headers["content-type"]);
  await axios.get(`${process.env.SITE}/missing`).catch((error) => console.log(error.code, error.response.status));
  const secure = await axios.get(`${process.env.TLS_SITE}/a`, { httpsAgent: new Agent({ ca: process.env.SITE_CA }) });
  console.log(secure.data.path);
}
run();
