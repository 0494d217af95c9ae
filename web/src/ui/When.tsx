/** A moment in this device's own time zone, with the year only if it is another. */
export function When({ at }: { at: string }) {
  const date = new Date(at);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return (
    <time dateTime={at} title={date.toLocaleString()}>
      {date.toLocaleString([], { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" })}
    </time>
  );
}
