import { GetObjectCommand, S3Client } from "@aws-sdk/client-s3";

const credentials = { accessKeyId: "id", secretAccessKey: "secret" };
const client = new S3Client({ region: "eu-west-1", endpoint: process.env.SITE, forcePathStyle: true, credentials });
const { Body } = await client.send(new GetObjectCommand({ Bucket: "reports", Key: "a b.json" }));
const seen = JSON.parse(await Body.transformToString());
console.log(seen.method, seen.path, seen.headers.authorization.split("/")[0]);
