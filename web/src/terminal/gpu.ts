import type { IDisposable, Terminal as Xterm } from "@xterm/xterm";

let hardware: boolean | undefined;

/** WebGL in software is slower than drawing with the DOM. */
function hasHardware(): boolean {
  if (hardware === undefined) {
    const gl = document.createElement("canvas").getContext("webgl2", { failIfMajorPerformanceCaveat: true });
    const info = gl?.getExtension("WEBGL_debug_renderer_info");
    const name = info ? String(gl?.getParameter(info.UNMASKED_RENDERER_WEBGL)) : "";
    hardware = gl !== null && !/swiftshader|llvmpipe|software/i.test(name);
    gl?.getExtension("WEBGL_lose_context")?.loseContext();
  }
  return hardware;
}

/**
 * Switches to the WebGL renderer, which is faster and joins box-drawing characters, until the result is
 * disposed. On any failure the DOM renderer takes over. The two renderers round cell sizes differently, so
 * `changed` is called once the renderer is chosen, and again after a fallback.
 */
export function accelerate(xterm: Xterm, changed: () => void): IDisposable {
  let wanted = true;
  let addon: IDisposable | undefined;
  function dispose() {
    wanted = false;
    addon?.dispose();
    addon = undefined;
  }
  async function load() {
    const { WebglAddon } = await import("@xterm/addon-webgl");
    if (!wanted) return;
    const webgl = new WebglAddon();
    addon = webgl;
    webgl.onContextLoss(() => {
      dispose();
      changed();
    });
    xterm.loadAddon(webgl);
  }
  if (hasHardware()) load().catch(dispose).finally(changed);
  else changed();
  return { dispose };
}
