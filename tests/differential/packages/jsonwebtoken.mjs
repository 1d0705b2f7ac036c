import { generateKeyPairSync } from "node:crypto";
import jwt from "jsonwebtoken";

const token = jwt.sign({ sub: "ada", iat: 1 }, "secret");
console.log(token, jwt.verify(token, "secret"));
const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
console.log(jwt.verify(jwt.sign({ iat: 2 }, privateKey, { algorithm: "ES256" }), publicKey));
jwt.verify(token, "other", (error) => console.log(error.name, error.message));
