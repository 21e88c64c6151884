// The job server in Go, with a goroutine per connection. It parses only what
// the benchmark sends, because net/http does far more than the C++ servers do.
//
// Arguments: the listener's descriptor, spins per millisecond, the response;
// then the compaction job's file or -1, and a round's microseconds and bytes.
package main

import (
	"bytes"
	"log"
	"net"
	"os"
	"runtime"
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

func compute(micros int) {
	state := uint64(1)
	for n := micros * spinsPerMs / 1000; n > 0; n-- {
		state = state*6364136223846793005 + 1
	}
	sink = state
}

func block(micros int) {
	left := syscall.NsecToTimespec(int64(micros) * 1000)
	for micros > 0 && syscall.Nanosleep(&left, &left) == syscall.EINTR {
	}
}

func runJob(request []byte) {
	line, _, _ := bytes.Cut(request, []byte("\r\n"))
	cpuMicros := parameter(line, "cpu_us=")
	blockMicros := parameter(line, "block_us=")
	blockFirst := bytes.Contains(line, []byte("first=block"))
	calls := parameter(line, "calls=")
	for call := 0; call == 0 || call < calls; call++ {
		if blockFirst {
			block(blockMicros)
		}
		compute(cpuMicros)
		if !blockFirst {
			block(blockMicros)
		}
	}
}

// compact does what Compact does in compaction.cc, on a thread of its own.
func compact(file, micros, size int) {
	runtime.LockOSThread()
	for data := make([]byte, size); ; {
		compute(micros)
		if _, err := syscall.Write(file, data); err != nil {
			log.Fatal(err)
		}
		syscall.Fsync(file)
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

func argument(index int) int {
	value, _ := strconv.Atoi(os.Args[index])
	return value
}

func main() {
	fd := argument(1)
	spinsPerMs = argument(2)
	response = []byte(os.Args[3])
	if file := argument(4); file >= 0 {
		go compact(file, argument(5), argument(6))
	}
	listener, err := net.FileListener(os.NewFile(uintptr(fd), "listener"))
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go serve(conn)
		}
	}
	log.Fatal(err)
}
