const bytes = Buffer.from("abcb");
console.log(bytes.lastIndexOf("b"), bytes.includes("cb"), bytes, Buffer.from(bytes).swap16().toString());
console.log(Buffer.from("é😀").toString("base64url"), Buffer.from("6869", "hex").toString("utf16le"));
const numbers = Buffer.alloc(12);
numbers.writeBigInt64BE(-2n);
numbers.writeFloatLE(1.5, 8);
console.log(numbers.readUIntBE(2, 6), numbers.toJSON(), Buffer.compare(bytes, numbers));
