import { hours } from '../src';

for (const entry of process.argv.slice(2)) {
  console.log(hours(entry.split(',')[2].trim()));
}
