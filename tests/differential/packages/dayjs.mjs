import dayjs from "dayjs";
import timezone from "dayjs/plugin/timezone.js";
import utc from "dayjs/plugin/utc.js";

dayjs.extend(utc);
dayjs.extend(timezone);
console.log(dayjs.utc("2024-03-31T00:30").add(1, "hour").tz("Europe/Paris").format());
