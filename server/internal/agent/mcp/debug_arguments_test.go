package mcp

import (
	"reflect"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/carrel-dev/carrel/server/protocol"
)

func TestEmbeddedArgumentsAreDescribed(t *testing.T) {
	schema, err := jsonschema.For[protocol.Evaluation](nil)
	if err != nil {
		t.Fatal(err)
	}
	describeDebugArguments(schema, reflect.TypeFor[protocol.Evaluation]())
	for name, want := range map[string]string{"expression": "language", "frame": "depth", "thread": "stopped", "id": "program"} {
		if got := schema.Properties[name].Description; !strings.Contains(got, want) {
			t.Errorf("%s is described as %q", name, got)
		}
	}
}
