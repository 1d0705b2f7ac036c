# frozen_string_literal: true

module Toolcell
  # From Ruby 3.3, each fork gives the parent a new timer thread, whose id is too high for the cell's
  # seccomp filter to shield. A signal or a limit for that id would reach the whole parent, so the
  # child adds a filter for it.
  module TimerThread
    ARCHITECTURE = %w[x86_64 aarch64].index(RUBY_PLATFORM[/\w+/]) or abort "Ruby 3.3 and later need x86-64 or Arm."
    # Each call's numbers, and which argument is the id. `tgkill` and the like name the parent too.
    CALLS = {
      kill: [62, 129, 0],
      tkill: [200, 130, 0],
      rt_sigqueueinfo: [129, 138, 0],
      prlimit64: [302, 261, 0],
      sched_setaffinity: [203, 122, 0],
      sched_setattr: [314, 274, 0],
      sched_setparam: [142, 118, 0],
      sched_setscheduler: [144, 119, 0],
      setpriority: [141, 140, 1],
      ioprio_set: [251, 30, 1]
    }.freeze
    SECCOMP = [317, 277][ARCHITECTURE]
    SYSCALL = Libc.function("syscall", :long, :long, :long, :pointer)
    SET_MODE_FILTER = 1
    ALL_THREADS = 1

    LOAD = 0x20
    JUMP_IF_EQUAL = 0x15
    RETURN = 0x06
    DENY = 0x5_0000 | Errno::EPERM::Errno
    ALLOW = 0x7fff_0000

    class << self
      # As `Process.fork`, but the child cannot reach the parent's threads.
      def fork
        IO.pipe do |reader, writer|
          child = Process.fork
          next child if child

          writer.close
          reader.read # Until the parent is out of its fork, and so has its new thread.
          shield(Dir.children("/proc/#{Process.ppid}/task").map(&:to_i) - [Process.ppid])
          nil
        end
      end

      private

      def shield(ids)
        rules = ids.product(CALLS.values).flat_map { |id, call| rule(call[ARCHITECTURE], call.last, id) }
        instructions = [*rules, [RETURN, 0, 0, ALLOW]].map { |fields| fields.pack("SCCL") } # struct sock_filter
        program = [instructions.size, Libc.buffer(instructions.join).to_i].pack("Q2") # struct sock_fprog
        installed = SYSCALL.call(SECCOMP, SET_MODE_FILTER, ALL_THREADS, program).zero?
        abort "cannot shield Ruby's timer thread with seccomp." unless installed
      end

      # The offsets are those of struct seccomp_data. The cell's own filter refuses other architectures.
      def rule(number, argument, id)
        [
          [LOAD, 0, 0, 0], [JUMP_IF_EQUAL, 0, 3, number],
          [LOAD, 0, 0, 16 + (8 * argument)], [JUMP_IF_EQUAL, 0, 1, id],
          [RETURN, 0, 0, DENY]
        ]
      end
    end
  end
end
