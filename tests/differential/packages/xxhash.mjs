// A prebuilt native add-on, from the package for this platform.
import { xxh32, xxh64 } from "@node-rs/xxhash";

console.log(xxh32("toolcell"), xxh64(Buffer.from("toolcell")));
