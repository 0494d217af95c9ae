import { AppWindow, Unplug } from "lucide-preact";
import { asSentence, Message } from "../ui/Message";
import type { Preview } from "./preview";

/** Lists the listening ports to preview. */
export function Ports({ preview }: { preview: Preview }) {
  const ports = preview.services.status.ports.value;
  if (!preview.services.connection.ready.value) {
    return (
      <Message icon={Unplug} title="The sandbox cannot be reached">
        <p>Its ports will show here when it is back.</p>
      </Message>
    );
  }
  if (ports.length === 0) {
    return (
      <Message icon={AppWindow} title="No server is running">
        <p>
          Start one in the terminal, such as with <code>npm run dev</code>, and its port will show here.
        </p>
      </Message>
    );
  }
  return (
    <div class="preview-ports">
      <h2>Listening ports</h2>
      <ul>
        {ports.map(({ port, refusal }) => (
          <li key={port}>
            {refusal ? (
              <p class="muted">
                <code>localhost:{port}</code>
                {asSentence(refusal)}
              </p>
            ) : (
              <button type="button" class="item" onClick={() => preview.open(port)}>
                <code class="grow">localhost:{port}</code>
                <span class="muted">Preview</span>
              </button>
            )}
          </li>
        ))}
      </ul>
    </div>
  );
}
