/** The id of the element that holds the active tab's content. */
export const AREA = "editor-area";
