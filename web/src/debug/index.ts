import "./debug.css";
import "./text.css";

export { DebugPanel } from "./DebugPanel";
export { ProgramStatus } from "./ProgramStatus";
