// Shop has a planted bug: its discount is taken for each item, and not once.
package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"
)

func discounted(sum int) int {
	return sum - 1 // in discounted
}

func total(prices []int) int {
	sum := 0
	for _, price := range prices {
		sum += price          // adds
		sum = discounted(sum) // calls
	}
	return sum // returns
}

func answer(visits int) string {
	return fmt.Sprint("HTTP/1.0 200 OK\r\n\r\nvisit ", visits) // answers
}

func serve(port string) {
	listener, _ := net.Listen("tcp", "127.0.0.1:"+port)
	for visits := 1; ; visits++ {
		conn, _ := listener.Accept()
		conn.Read(make([]byte, 4096))
		conn.Write([]byte(answer(visits)))
		conn.Close()
	}
}

func waiter(never chan int, ready chan int) {
	ready <- 1
	<-never
}

func hoard() {
	numbers := make([]int, 250)
	for i := range numbers {
		numbers[i] = i * 2
	}
	long := strings.Repeat("0123456789", 7000) + "end"
	password, key, stored := "hunter"+"2", "ghp_"+strings.Repeat("a1B2", 9), os.Getenv("STORED")
	ready := make(chan int)
	go waiter(make(chan int), ready)
	<-ready
	fmt.Println(len(numbers), len(long), len(password), key, stored) // hoards
}

func caught() {
	defer func() { recover() }()
	panic("a small matter")
}

func main() {
	switch append(os.Args, "")[1] {
	case "serve":
		serve(os.Args[2])
	case "hoard":
		hoard()
	case "crash":
		fmt.Println("about to crash")
		caught()
		panic("out of stock") // crashes
	case "parent":
		exec.Command(os.Args[0], "child").Run()
	case "child":
		for {
			total([]int{7})
			time.Sleep(20 * time.Millisecond)
		}
	default:
		fmt.Println("total", total([]int{10, 20, 30}))
	}
}
