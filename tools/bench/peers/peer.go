// The Go rows of `baton bench`. Each function does what its namesake in the C++
// suites does, and prints one sample as lines of "KEY VALUE".
package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"sort"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

func report(key string, value float64) {
	os.Stdout.WriteString(key + " " + strconv.FormatFloat(value, 'g', -1, 64) + "\n")
}

// status reads a number from /proc/self/status, with sizes in bytes.
func status(field string) float64 {
	text, _ := os.ReadFile("/proc/self/status")
	for _, line := range strings.Split(string(text), "\n") {
		if words := strings.Fields(line); len(words) > 1 && words[0] == field+":" {
			value, _ := strconv.ParseFloat(words[1], 64)
			if len(words) > 2 {
				value *= 1024
			}
			return value
		}
	}
	return 0
}

func usage() (cpu, switches float64) {
	var u syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &u)
	return float64(u.Utime.Nano() + u.Stime.Nano()), float64(u.Nvcsw + u.Nivcsw)
}

// measure times run, which returns how many operations it did.
func measure(run func() int) {
	cpuBefore, switchesBefore := usage()
	start := time.Now()
	operations := float64(run())
	elapsed := time.Since(start)
	cpu, switches := usage()
	report("time", float64(elapsed)/operations)
	report("cpu", (cpu-cpuBefore)/operations)
	report("switches", (switches-switchesBefore)/operations)
	report("threads", status("Threads"))
	report("peak_rss", status("VmHWM"))
}

func repeatFor(duration time.Duration, step func() int) int {
	start := time.Now()
	operations := step()
	for time.Since(start) < duration {
		operations += step()
	}
	return operations
}

func repeat(step func() int) {
	repeatFor(5*time.Millisecond, step)
	measure(func() int { return repeatFor(30*time.Millisecond, step) })
}

func reportDelays(delays []float64) {
	sort.Float64s(delays)
	for key, fraction := range map[string]float64{"p50": 0.5, "p99": 0.99, "max": 1} {
		report(key, delays[int(fraction*float64(len(delays)-1)+0.5)])
	}
}

//go:noinline
func spin(spins int) uint64 {
	state := uint64(1)
	for i := 0; i < spins; i++ {
		state = state*6364136223846793005 + 1
	}
	return state
}

func block(nanoseconds int) {
	left := syscall.NsecToTimespec(int64(nanoseconds))
	for syscall.Nanosleep(&left, &left) == syscall.EINTR {
	}
}

//go:noinline
func allocate(size int) []byte { return make([]byte, size) }

// startSleepers starts goroutines that wait for ever.
func startSleepers(count int) {
	var starting sync.WaitGroup
	starting.Add(count)
	never := make(chan int)
	for i := 0; i < count; i++ {
		go func() {
			starting.Done()
			<-never
		}()
	}
	starting.Wait()
}

func ring(size, sleepers int, lockThreads bool) {
	startSleepers(sleepers)
	channels := make([]chan int, size)
	for i := range channels {
		channels[i] = make(chan int)
	}
	member := func(body func()) {
		if lockThreads {
			runtime.LockOSThread()
		}
		body()
	}
	for i := 1; i < size; i++ {
		from, to := channels[i], channels[(i+1)%size]
		go member(func() {
			for token := range from {
				to <- token
			}
		})
	}
	member(func() {
		repeat(func() int {
			const laps = 10
			for lap := 0; lap < laps; lap++ {
				channels[1] <- lap
				<-channels[0]
			}
			return laps * size
		})
	})
}

func batch(tasks, kind, amount int) {
	var running sync.WaitGroup
	task := func() {
		switch kind {
		case 1:
			spin(amount)
		case 2:
			for i := 0; i < amount; i++ {
				allocate(16 + 16*(i%32))
				spin(100)
			}
		case 3:
			block(amount)
		}
		running.Done()
	}
	run := func() int {
		running.Add(tasks)
		for i := 0; i < tasks; i++ {
			go task()
		}
		running.Wait()
		return tasks
	}
	if kind != 0 {
		measure(run)
		return
	}
	repeat(func() int {
		operations := run()
		for operations < 100 {
			operations += run()
		}
		return operations
	})
}

// sum uses a WaitGroup, which is faster than the channel of the usual Skynet.
func sum(first, leaves int) int {
	if leaves == 1 {
		return first
	}
	share := leaves / 10
	var sums [10]int
	var children sync.WaitGroup
	children.Add(len(sums))
	for i := range sums {
		go func(i int) {
			sums[i] = sum(first+i*share, share)
			children.Done()
		}(i)
	}
	children.Wait()
	total := 0
	for _, part := range sums {
		total += part
	}
	return total
}

func skynet(leaves int) {
	measure(func() int {
		if sum(0, leaves) != leaves*(leaves-1)/2 {
			panic("wrong sum")
		}
		return 1
	})
}

func team(size, operations int, body func(member int)) {
	var starting, running sync.WaitGroup
	starting.Add(size)
	running.Add(size)
	gate := make(chan int)
	for i := 0; i < size; i++ {
		go func(member int) {
			starting.Done()
			<-gate
			body(member)
			running.Done()
		}(i)
	}
	starting.Wait()
	measure(func() int {
		close(gate)
		running.Wait()
		return operations
	})
}

func mutex(size, rounds, spins int) {
	var lock sync.Mutex
	team(size, size*rounds, func(int) {
		for i := 0; i < rounds; i++ {
			lock.Lock()
			spin(spins)
			lock.Unlock()
			spin(spins)
		}
	})
}

func queue(pairs, values, capacity int) {
	channel := make(chan int, capacity)
	team(2*pairs, pairs*values, func(member int) {
		for i := 0; i < values; i++ {
			if member%2 == 0 {
				channel <- i
			} else {
				<-channel
			}
		}
	})
}

// timer reports how late sleeps end while every P runs an endless loop.
func timer(sleep, duration time.Duration) {
	var looping atomic.Int32
	for i := 0; i < runtime.GOMAXPROCS(0); i++ {
		go func() {
			for looping.Add(1); ; {
				spin(1000)
			}
		}()
	}
	for int(looping.Load()) < runtime.GOMAXPROCS(0) {
		time.Sleep(sleep)
	}
	var delays []float64
	for begin := time.Now(); time.Since(begin) < duration; {
		start := time.Now()
		time.Sleep(sleep)
		delays = append(delays, float64(time.Since(start)-sleep))
	}
	reportDelays(delays)
}

// takeover reports how long a new goroutine waits when its parent blocks.
func takeover(rounds, nanoseconds int) {
	var delays []float64
	started := make(chan time.Duration, 1)
	for i := 0; i < rounds; i++ {
		start := time.Now()
		go func() { started <- time.Since(start) }()
		block(nanoseconds)
		delays = append(delays, float64(<-started))
	}
	reportDelays(delays)
}

func waiting(count int) {
	resident, tables := status("VmRSS"), status("VmPTE")
	startSleepers(count)
	report("resident", (status("VmRSS")-resident)/float64(count))
	report("page_tables", (status("VmPTE")-tables)/float64(count))
}

func main() {
	// The scheduler is on trial, not the collector, which triples Skynet's time.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(1 << 30)
	var n []int
	for _, word := range os.Args[2:] {
		number, err := strconv.Atoi(word)
		if err != nil {
			panic(err)
		}
		n = append(n, number)
	}
	switch os.Args[1] {
	case "ring":
		ring(n[0], n[1], false)
	case "locked-ring":
		ring(n[0], 0, true)
	case "batch":
		batch(n[0], n[1], n[2])
	case "skynet":
		skynet(n[0])
	case "mutex":
		mutex(n[0], n[1], n[2])
	case "queue":
		queue(n[0], n[1], n[2])
	case "timer":
		timer(time.Duration(n[0]), time.Duration(n[1]))
	case "takeover":
		takeover(n[0], n[1])
	case "waiting":
		waiting(n[0])
	default:
		panic("unknown benchmark " + os.Args[1])
	}
}
