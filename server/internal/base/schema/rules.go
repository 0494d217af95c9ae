package schema

import (
	"errors"
	"reflect"
	"regexp"
	"strings"
	"sync"

	"github.com/go-playground/validator/v10"

	"github.com/carrel-dev/carrel/server/protocol"
)

var idPattern = regexp.MustCompile(`^[a-z0-9]{1,32}$`)

// rules are the validate tags that Carrel adds.
var rules = map[string]func(string) bool{
	"id":        idPattern.MatchString,
	"nonul":     func(s string) bool { return !strings.ContainsRune(s, 0) },
	"printable": protocol.Printable,
}

// demands completes "KEY must …" for each tag. An N stands for its parameter.
var demands = map[string]string{
	"id":               "be 1 to 32 characters of a-z and 0-9",
	"nonul":            "not contain a NUL",
	"printable":        "not contain control characters",
	"required":         "be given",
	"required_without": "be given",
	"min":              "be at least N",
	"max":              "be at most N",
	"len":              "be exactly N",
	"oneof":            "be one of: N",
	"contains":         "contain N",
	"hexcolor":         "be a colour like #1a2b3c",
}

var validate = sync.OnceValue(func() *validator.Validate {
	v := validator.New(validator.WithRequiredStructEnabled())
	v.RegisterTagNameFunc(jsonName)
	for tag, rule := range rules {
		err := v.RegisterValidation(tag, func(f validator.FieldLevel) bool { return rule(f.Field().String()) })
		if err != nil {
			panic(err)
		}
	}
	return v
})

// Check validates a struct against its validate tags.
func Check(v any) error {
	err := validate().Struct(v)
	failures, ok := errors.AsType[validator.ValidationErrors](err)
	if !ok {
		return err
	}
	failure := failures[0]
	demand := demands[failure.Tag()]
	if stem, takesParam := strings.CutSuffix(demand, " N"); takesParam {
		demand = stem + " " + failure.Param()
	}
	if tag := failure.Tag(); tag == "min" || tag == "max" || tag == "len" {
		demand += map[reflect.Kind]string{reflect.String: " characters long", reflect.Slice: " items long"}[failure.Kind()]
	}
	return invalid("%q must %s", failure.Field(), demand)
}
