/** A duration such as 1h30m, in decimal hours. */
export function hours(duration: string): string {
  const [, whole, minutes] = duration.match(/^(\d+)h(\d+)m$/)!;
  return (Number(whole) + Number(minutes) / 60).toFixed(2);
}

/** One entry of the form `client, work, duration` as a line of an invoice. */
export function describeEntry(entry: string): string {
  const [client, work, duration] = entry.split(',').map((field) => field.trim());
  let line = `${client.toUpperCase()}: ${work || 'general'}`;
  if (duration) line += ` (${hours(duration)} h)`;
  return line;
}
