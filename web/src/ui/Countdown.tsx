import { useEffect, useState } from "preact/hooks";
import { serverNow } from "../api/http";

const twoDigits = (count: number) => String(count).padStart(2, "0");

/** The time left until a moment of the server's clock. */
export function Countdown({ until }: { until: string }) {
  const [now, setNow] = useState(serverNow);
  useEffect(() => {
    const timer = setInterval(() => setNow(serverNow()), 500);
    return () => clearInterval(timer);
  }, []);
  const seconds = Math.max(0, Math.ceil((Date.parse(until) - now) / 1000));
  const minutes = Math.floor(seconds / 60);
  return (
    <strong role="timer" aria-live="off">
      {minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${twoDigits(minutes % 60)}`}:
      {twoDigits(seconds % 60)}
    </strong>
  );
}
