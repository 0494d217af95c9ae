import "./code.css";

export { Diff } from "./Diff";
