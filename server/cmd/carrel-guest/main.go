//go:build linux

// Carrel-guest is the first process of every sandbox, where it is named carrel.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/guest/pid1"
)

const help = `This is Carrel's guest: it runs this sandbox's terminals and commands.
It has nothing to offer from a shell. Run carrel on the host to manage sessions.

Carrel itself starts it as:
  carrel init --link=socket|exec   the sandbox's first process
  carrel helper --link=...         measures and deletes files, in a container of its own
  carrel relay                     carries the link over standard input and output
`

func main() {
	log.SetFlags(0)
	log.SetPrefix("carrel: ")
	var err error
	switch strings.Join(os.Args[1:], " ") {
	case "init --link=socket":
		err = pid1.Run(pid1.Socket)
	case "init --link=exec":
		err = pid1.Run(pid1.Exec)
	case "helper --link=socket":
		err = pid1.RunHelper(pid1.Socket)
	case "helper --link=exec":
		err = pid1.RunHelper(pid1.Exec)
	case "relay":
		err = pid1.Relay()
	case "", "help", "-h", "--help":
		fmt.Print(help)
	default:
		fmt.Fprint(os.Stderr, help)
		os.Exit(2)
	}
	if err != nil {
		log.Fatal(err)
	}
}
