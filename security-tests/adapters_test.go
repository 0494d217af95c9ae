package securitytests

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

func TestAnAdapterThatTheOperatorAddsDebugsItsLanguage(t *testing.T) {
	t.Parallel()
	c := up(t, "CARREL_DEBUG_ADAPTERS={name: c, command: [gdb, -i, dap], extensions: [.c]}, {name: broken, command: [echo, hello]}")
	c.copyShop("c")
	a, in := c.agent(t), c.connect()
	in.sh("gcc -g -o shop shop.c")
	a.mustCall("set_breakpoint", with{"path": "shop.c", "text": "prints"})
	a.callAndWait("debug_launch", with{"program": "shop", "language": "c", "args": []string{"tea"}}).
		wantStop("breakpoint", "prints", "price=42")
	a.callAndWait("debug_continue", nil).wantExit(true)
	if got := a.callAndWait("debug_launch", with{"program": "shop", "language": "broken"}); got.Program.State != protocol.ProgramFailed {
		t.Errorf("a program that is no adapter gave %v", got)
	}
	in.wantNoDebugger()
}

// typeScriptSource has lines that the compiler drops, and code that runs as soon as it is loaded.
const typeScriptSource = `interface Item {
  price: number;
}

function total(items: Item[]): number {
  let sum: number = 0;
  for (const item of items) {
    sum += item.price; // adds
  }
  return sum;
}

const first: number = 5;
console.log(total([{ price: first }])); // starts
`

func TestNodeIsDebuggedThroughItsSourceMaps(t *testing.T) {
	t.Parallel()
	c := up(t)
	source := filepath.Join(c.project, "src", "shop cart.ts")
	check(t, os.Mkdir(filepath.Dir(source), 0o755))
	check(t, os.WriteFile(source, []byte(typeScriptSource), 0o644))
	a := c.agent(t)
	a.mustCall("set_breakpoint", with{"path": "src/shop cart.ts", "text": "starts"})
	a.mustCall("set_breakpoint", with{"function": "total"})
	tsc := must(filepath.Abs("../web/node_modules/.bin/tsc"))(t)
	for _, build := range [][3]string{{"commonjs", "commonjs", "--sourceMap"}, {"es2022", "module", "--inlineSourceMap"}} {
		module, kind, maps := build[0], build[1], build[2]
		compiler := exec.CommandContext(testCtx(t), tsc, source, "--module", module, maps, "--outDir", module)
		compiler.Dir = c.project
		if output, err := compiler.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		check(t, os.WriteFile(filepath.Join(c.project, module, "package.json"), []byte(`{"type": "`+kind+`"}`), 0o644))
		name := module + "/shop cart.js"
		stop := a.callAndWait("debug_launch", with{"program": name}).wantStop("breakpoint", "starts", "first=5")
		if stop.Program.Stop.Place.Path != "src/shop cart.ts" {
			t.Errorf("%s: %v", name, stop)
		}
		a.callAndWait("debug_continue", nil).wantStop("breakpoint", "let sum: number")
		a.callAndWait("debug_step", nil).wantStop("step", "for (const item", "sum=0")
		a.callAndWait("debug_step", nil).wantStop("step", "adds")
		a.callAndWait("debug_continue", nil).wantExit(true, "5")
	}
}
