# frozen_string_literal: true

module Toolcell
  # The parent's half of the cell protocol (docs/reference/runtimes.md).
  module WarmParent
    CHANNEL = IO.for_fd(3, "r+b", autoclose: false).tap { |channel| channel.sync = true }
    RULESET = ENV.delete("TOOLCELL_RULESET")&.to_i
    # A rule set keeps the child from all of the parent's threads, whatever their ids.
    SHIELDS_TIMER = !RULESET && (RUBY_VERSION.split(".").map(&:to_i) <=> [3, 3]) >= 0
    require_relative "timer_thread" if SHIELDS_TIMER

    RIGHTS = Libc.buffer("\0" * 32) # struct cmsghdr, then four descriptors
    COMMAND = Libc.buffer("\0")
    HURRY = "h".ord
    VECTOR = Libc.buffer([COMMAND.to_i, 1].pack("Q2")) # struct iovec
    MESSAGE = Libc.buffer([0, 0, VECTOR.to_i, 1, RIGHTS.to_i, RIGHTS.size, 0].pack("Q7")) # struct msghdr
    STATUS = Libc.buffer("\0" * 4)
    USAGE = Libc.buffer("\0" * 144) # struct rusage

    class << self
      def preloads
        ENV.delete("TOOLCELL_PRELOAD").to_s.split(",")
      end

      # A child then makes its objects on a few empty pages, not in the gaps of hundreds,
      # each of which the kernel would have to copy.
      def compact_heap
        GC.compact
      rescue NotImplementedError
        nil
      end

      # Be the warm parent. Returns only in a child, once for each call, with whether it has time to warm up.
      def fork_children
        # If SIGPIPE came to us ignored, the programs that a tool starts would inherit that.
        trap("PIPE", "DEFAULT")
        STDOUT.sync = true
        settle_heap
        fork_on_request(RULESET)
      end

      # Be the template, having replied to a request for setup. Returns only in a call's child.
      def fork_from_setup
        CHANNEL.gets
        fork_on_request(nil)
        Process.exit!(0) if Process.fork # The template would wait for its own child, and fork no other lane's parent.
        CHANNEL.write("ready #{Process.pid}\n")
        lane = JSON.parse(CHANNEL.gets || Process.exit!(0))
        Dir.chdir(lane["cwd"])
        ENV.update(lane["env"])
        fork_on_request(lane["confine"] ? Libc::DUP.call(0) : nil)
        lane["reopen"].each { |file| reopen(*file) }
      end

      def settle_heap
        # Old objects are left alone by a minor collection, which would copy their pages.
        3.times { GC.start }
        Libc.fill_heap_gaps
      end

      private

      def fork_on_request(ruleset)
        Libc::PRCTL.call(Libc::PR_SET_DUMPABLE, 0, 0, 0, 0)
        CHANNEL.write("ready\n")
        while (descriptors = receive_descriptors)
          child = (SHIELDS_TIMER ? TimerThread : Process).fork or return become_child(descriptors, ruleset)
          descriptors.each { |descriptor| Libc::CLOSE.call(descriptor) }
          CHANNEL.write(wait_for(child))
        end
        Process.exit!(0)
      end

      # Gives this call its own position in a file that setup left open.
      def reopen(descriptor, path, offset)
        File.open(path) do |own|
          own.sysseek(offset)
          Libc::DUP3.call(own.fileno, descriptor, Libc::O_CLOEXEC)
        end
      end

      def receive_descriptors
        count = Libc.uninterrupted { Libc::RECVMSG.call(CHANNEL.fileno, MESSAGE, 0) }
        RIGHTS[16, 16].unpack("i4") if count.positive?
      end

      def wait_for(child)
        Libc.uninterrupted { Libc::WAIT4.call(child, STATUS, 0, USAGE) }
        user, user_micros, system, system_micros, max_rss = USAGE[0, 40].unpack("q5")
        cpu = ((user + system) * 1_000_000) + user_micros + system_micros
        "#{STATUS[0, 4].unpack1("i")} #{cpu} #{max_rss}\n"
      end

      def become_child(descriptors, ruleset)
        Process.setsid
        descriptors.each_with_index do |descriptor, target|
          Libc::DUP3.call(descriptor, target, target == CHANNEL.fileno ? Libc::O_CLOEXEC : 0)
          Libc::CLOSE.call(descriptor)
        end
        Libc::PRCTL.call(Libc::PR_SET_DUMPABLE, 1, 0, 0, 0)
        enter(ruleset) if ruleset
        COMMAND[0] != HURRY
      end

      def enter(ruleset)
        entered = Libc::SYSCALL.call(Libc::LANDLOCK_RESTRICT_SELF, ruleset, 0).zero?
        abort "cannot enter the Landlock rule set." unless entered
        Libc::CLOSE.call(ruleset)
      end
    end
  end
end
