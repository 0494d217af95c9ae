/** A date and time in this device's time zone. The year is shown only if it is not the current year. */
export function Timestamp({ at }: { at: string }) {
  const date = new Date(at);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return (
    <time dateTime={at} title={date.toLocaleString()}>
      {date.toLocaleString([], { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" })}
    </time>
  );
}
