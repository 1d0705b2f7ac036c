# frozen_string_literal: true

begin
  require "fiddle"
rescue LoadError => e
  abort "Ruby needs its fiddle library (#{e.message}): install libffi, then `gem install fiddle`."
end

module Toolcell
  # The C library. Layouts and constants are those of 64-bit Linux, on x86 and Arm alike.
  module Libc
    PR_SET_DUMPABLE = 4
    LANDLOCK_RESTRICT_SELF = 446
    O_CLOEXEC = 0x80000
    F_GETFL = 3

    def self.function(name, *parameters, returns: :int)
      types = { int: Fiddle::TYPE_INT, long: Fiddle::TYPE_LONG, pointer: Fiddle::TYPE_VOIDP }
      Fiddle::Function.new(Fiddle::Handle::DEFAULT[name], types.values_at(*parameters), types[returns])
    end

    CLOSE = function("close", :int)
    CONNECT = function("connect", :int, :pointer, :int)
    DUP = function("dup", :int)
    DUP3 = function("dup3", :int, :int, :int)
    FCNTL = function("fcntl", :int, :int)
    LSEEK = function("lseek", :int, :long, :int, returns: :long)
    POLL = function("poll", :pointer, :long, :int)
    PRCTL = function("prctl", :int, :long, :long, :long, :long)
    RECVMSG = function("recvmsg", :int, :pointer, :int)
    SOCKET = function("socket", :int, :int, :int)
    SYSCALL = function("syscall", :long, :long, :long)
    WAIT4 = function("wait4", :int, :pointer, :int, :pointer)

    # Memory that the garbage collector never moves or frees.
    def self.buffer(bytes)
      Fiddle::Pointer.malloc(bytes.bytesize).tap { |pointer| pointer[0, bytes.bytesize] = bytes }
    end

    # Uses up the gaps in glibc's heap. A child then allocates from a few new pages at its end, and
    # not from gaps in hundreds of old ones, each of which the kernel would have to copy.
    def self.fill_heap_gaps
      return if RUBY_PLATFORM.include?("musl")

      malloc, sbrk = %w[malloc sbrk].map { |name| function(name, :long, returns: :long) }
      function("malloc_trim", :long).call(0)
      last_page = sbrk.call(0) - 4096
      old_heap = (last_page - (1 << 36))...last_page # Another allocator's addresses are far from it.
      [65_536, 8192, *1032.step(24, -16)].each { |size| nil while old_heap.cover?(malloc.call(size)) }
    end

    def self.uninterrupted
      result = yield
      result = yield while result.negative? && Fiddle.last_error == Errno::EINTR::Errno
      result
    end
  end
end
