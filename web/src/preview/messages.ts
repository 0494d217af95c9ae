// What the pane and the script in its frame say to each other.

/** From the frame. The app can send one too, so it is never trusted. */
export interface Report {
  carrel: "location";
  path: string;
  canGoBack: boolean;
  canGoForward: boolean;
}

/** To the frame. */
export interface Order {
  carrel: "report" | "reload" | "back" | "forward";
}
