import { preference } from "../ui/preference";

export const wordWrap = preference<boolean>("editor.wrap", [true, false], false);
