package parallel

import "syscall"

// yieldCore lets any other runnable thread use this core. It returns at once if there is none.
func yieldCore() { _, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }
