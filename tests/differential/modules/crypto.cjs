const crypto = require("crypto");

console.log(["md5", "sha1", "sha256", "sha3-256"].map((name) => crypto.createHash(name).update("é").digest("hex")));
console.log(crypto.pbkdf2Sync("a", "salt", 10, 8, "sha512"), crypto.scryptSync("a", "salt", 8));
const cipher = crypto.createCipheriv("aes-256-gcm", Buffer.alloc(32, 1), Buffer.alloc(12, 2));
console.log(cipher.update("secret", "utf8", "hex") + cipher.final("hex"), cipher.getAuthTag());
const { privateKey, publicKey } = crypto.generateKeyPairSync("ed25519");
console.log(crypto.verify(null, Buffer.from("a"), publicKey, crypto.sign(null, Buffer.from("a"), privateKey)));
crypto.subtle.digest("SHA-1", new Uint8Array(1)).then((digest) => console.log(Buffer.from(digest)));
