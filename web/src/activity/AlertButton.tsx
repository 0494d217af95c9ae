import { ShieldAlert } from "lucide-preact";
import { showActivity } from "../page/route";
import { unseen } from "./alerts";

/** A header button that stays until the user has seen the alerts. */
export function AlertButton() {
  const count = unseen.value.length;
  if (count === 0) return null;
  return (
    <button type="button" class="alert-button" onClick={showActivity}>
      <ShieldAlert />
      {count === 1 ? "1 alert" : `${count} alerts`}
    </button>
  );
}
