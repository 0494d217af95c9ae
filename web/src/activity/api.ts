import { call } from "../api/http";
import type { Alert, Receipt } from "../protocol.gen";

/** How many receipts are fetched at a time. */
export const PAGE = 100;

export interface Filter {
  text: string;
  action: string;
  verdict: string;
  session: string;
  /** How far back to look, or 0 for all. */
  hours: number;
}

export const activityApi = {
  alerts: () => call<Alert[]>("GET", "alerts"),
  receipts({ hours, ...filter }: Filter, before?: number) {
    const query = new URLSearchParams({ ...filter, text: filter.text.trim(), limit: String(PAGE) });
    if (hours) query.set("since", new Date(Date.now() - hours * 3_600_000).toISOString());
    if (before) query.set("before", String(before));
    return call<Receipt[]>("GET", `receipts?${query}`);
  },
};
