package fair

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestOneUserCannotTakeEveryPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		places := New(2)
		enter := func(user string) (leave func(), entered bool) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			leave, err := places.Acquire(ctx, user)
			return leave, err == nil
		}
		leave, first := enter("alice")
		_, second := enter("alice")
		_, other := enter("bob")
		_, third := enter("carol")
		leave()
		if _, later := enter("carol"); !first || second || !other || third || !later {
			t.Errorf("got %v", []bool{first, second, other, third, later})
		}
	})
}
