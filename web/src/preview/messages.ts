// What the pane and the script in its frame say to each other.

/** From the frame. The app can send one too, so it is never trusted. */
export interface Report {
  carrel: "location";
  path: string;
  canGoBack: boolean;
  canGoForward: boolean;
}

/** From the frame, for an agent. It is no more trusted. */
export interface Description {
  carrel: "description";
  /** That of the order. */
  id: number;
  title: string;
  status: number;
  outline: string;
}

/** To the frame. Both "describe" and "outline" get a Description. */
export interface Order {
  carrel: "report" | "reload" | "back" | "forward" | "describe" | "outline";
  id?: number;
}
