// The job server in Go, with a goroutine per connection. It parses only what
// the benchmark sends, because net/http does far more than the C++ servers do.
//
// Arguments: the listener's descriptor, spins per millisecond, the response.
package main

import (
	"bytes"
	"log"
	"net"
	"os"
	"strconv"
	"syscall"
)

var (
	spinsPerMs int
	response   []byte
	sink       uint64
)

// parameter returns the number that follows name in line, or 0.
func parameter(line []byte, name string) int {
	_, digits, _ := bytes.Cut(line, []byte(name))
	value := 0
	for _, c := range digits {
		if c < '0' || c > '9' {
			break
		}
		value = value*10 + int(c-'0')
	}
	return value
}

func runJob(request []byte) {
	line, _, _ := bytes.Cut(request, []byte("\r\n"))
	state := uint64(1)
	for n := parameter(line, "cpu_us=") * spinsPerMs / 1000; n > 0; n-- {
		state = state*6364136223846793005 + 1
	}
	sink = state
	if micros := parameter(line, "block_us="); micros > 0 {
		left := syscall.NsecToTimespec(int64(micros) * 1000)
		for syscall.Nanosleep(&left, &left) == syscall.EINTR {
		}
	}
}

func serve(conn net.Conn) {
	defer conn.Close()
	buffer := make([]byte, 4096)
	for filled := 0; filled < len(buffer); {
		size, err := conn.Read(buffer[filled:])
		if err != nil {
			return
		}
		unread := buffer[:filled+size]
		for {
			request, rest, whole := bytes.Cut(unread, []byte("\r\n\r\n"))
			if !whole {
				break
			}
			runJob(request)
			if _, err := conn.Write(response); err != nil {
				return
			}
			unread = rest
		}
		filled = copy(buffer, unread)
	}
}

func main() {
	fd, _ := strconv.Atoi(os.Args[1])
	spinsPerMs, _ = strconv.Atoi(os.Args[2])
	response = []byte(os.Args[3])
	listener, err := net.FileListener(os.NewFile(uintptr(fd), "listener"))
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go serve(conn)
		}
	}
	log.Fatal(err)
}
