package config

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// key is one setting. The list of keys is derived from the yaml tags of Config.
type key struct {
	name  string // such as "sandbox.disk_io.read"
	index []int
}

var keys = listKeys(reflect.TypeFor[Config](), key{})

func listKeys(section reflect.Type, parent key) []key {
	var list []key
	for field := range section.Fields() {
		tag := field.Tag.Get("yaml")
		if tag == "-" {
			continue
		}
		k := key{name: parent.name + tag, index: append(append([]int{}, parent.index...), field.Index...)}
		if field.Type.Kind() == reflect.Struct {
			k.name += "."
			list = append(list, listKeys(field.Type, k)...)
		} else {
			list = append(list, k)
		}
	}
	return list
}

// variable returns the name of the key's environment variable, or "" for version, which describes only the file.
func (k key) variable() string {
	if k.name == "version" {
		return ""
	}
	return "CARREL_" + strings.ToUpper(strings.ReplaceAll(k.name, ".", "_"))
}

// in returns the key's field in c.
func (k key) in(c *Config) reflect.Value { return reflect.ValueOf(c).Elem().FieldByIndex(k.index) }

// set parses one value, which is text whether it comes from the file or the environment. For a list, it appends
// the value.
func (k key) set(c *Config, text string) error { return setField(k.in(c), text) }

func setField(value reflect.Value, text string) (err error) {
	text = strings.TrimSpace(text)
	if strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("%s holds a control character: write it on one line, as plain text", quote(text))
	}
	switch field := value.Addr().Interface().(type) {
	case *string:
		*field = text
	case *[]string:
		*field = append(*field, text)
	case *Names:
		for name := range strings.SplitSeq(text, ",") {
			if name = strings.TrimSpace(name); name != "" {
				*field = append(*field, name)
			}
		}
	case *Size:
		if strings.EqualFold(text, "off") {
			text = "0"
		}
		*field, err = ParseSize(text)
	case *time.Duration:
		*field, err = parseDuration(text)
	case *bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on", "1":
			*field = true
		case "false", "no", "off", "0":
			*field = false
		default:
			err = fmt.Errorf("%s is neither true nor false", quote(text))
		}
	case *float64:
		if *field, err = strconv.ParseFloat(text, 64); err != nil {
			err = fmt.Errorf("%s is not a number: write one like 2 or 0.5", quote(text))
		}
	default:
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			return fmt.Errorf("%s is not a whole number below 2^31: write digits only", quote(text))
		}
		value.SetInt(n)
	}
	return err
}

func parseDuration(text string) (time.Duration, error) {
	compact := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if compact == "off" {
		return 0, nil
	}
	if days, ok := strings.CutSuffix(compact, "d"); ok {
		if n, err := strconv.ParseUint(days, 10, 16); err == nil {
			return time.Duration(n) * 24 * time.Hour, nil
		}
	}
	d, err := time.ParseDuration(compact)
	if err != nil {
		return 0, fmt.Errorf("%s is not a length of time: write one like 90s, 30m, 1h30m or 7d, or off", quote(text))
	}
	return d, nil
}

// quote makes the user's text safe to print, and short.
func quote(text string) string {
	const most = 80
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}
