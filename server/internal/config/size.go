package config

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// The other units of a Size.
const (
	KiB Size = 1 << 10
	GiB Size = 1 << 30
	TiB Size = 1 << 40
)

var (
	sizePattern = regexp.MustCompile(`^(\d{1,19}(?:\.\d{1,9})?) *(?:([kmgt])i?)?b?$`)
	sizeUnits   = map[string]Size{"": 1, "k": KiB, "m": MiB, "g": GiB, "t": TiB}
)

// ParseSize reads a size such as "512MiB", "1.5 GB" or "2g". As in Docker,
// every unit is a power of 1024, and a bare number is bytes.
func ParseSize(text string) (Size, error) {
	match := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("%s is not a size: write one like 512MiB or 2GiB", quote(text))
	}
	exact, _ := new(big.Rat).SetString(match[1]) // the pattern admits only decimals
	exact.Mul(exact, big.NewRat(int64(sizeUnits[match[2]]), 1))
	bytes := new(big.Int).Quo(exact.Num(), exact.Denom())
	if !bytes.IsInt64() {
		return 0, fmt.Errorf("%s is too large: write a size like 512MiB or 2GiB", quote(text))
	}
	return Size(bytes.Int64()), nil
}

// String writes the size exactly, in the largest unit that divides it.
func (s Size) String() string {
	for _, unit := range []struct {
		size Size
		name string
	}{{TiB, "TiB"}, {GiB, "GiB"}, {MiB, "MiB"}, {KiB, "KiB"}} {
		if s != 0 && s%unit.size == 0 {
			return strconv.FormatInt(int64(s/unit.size), 10) + unit.name
		}
	}
	return strconv.FormatInt(int64(s), 10) + "B"
}
