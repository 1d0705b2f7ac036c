# frozen_string_literal: true

module Toolcell
  # Does the parts of a normal exit that a tool relies on, without tearing Ruby down.
  module Shutdown
    WATCHED = (4...64).to_a.freeze
    POLL_SET = Libc.buffer(WATCHED.flat_map { |descriptor| [descriptor, 0] }.pack("i*")) # struct pollfd[]

    class << self
      # Handlers run in reverse order, so this one follows all of the tool's and its libraries'.
      def install
        at_exit do
          case $!
          when nil then leave(0)
          when SystemExit then leave($!.status)
          end # Ruby itself must report a signal, or an error in another handler.
        end
      end

      # For the calls that are forked from a tool's setup. They skip its exit handlers, which are now
      # behind ours, and flush its streams without searching its heap.
      def start_afresh
        install
        @from_setup = ObjectSpace.each_object(IO).to_a
        flush
      end

      def note_open_files
        @unused_descriptors = unused_descriptors
      end

      def flush
        streams = [$stdout, $stderr, STDOUT, STDERR, *@from_setup]
        # The heap is searched only if the tool left a file open, perhaps with data in its buffer.
        streams += ObjectSpace.each_object(IO).to_a if left_a_file_open?
        streams.each do |stream|
          stream.flush
        rescue StandardError
          next
        end
      end

      # Asked for no events, `poll` counts the descriptors that are not open.
      def unused_descriptors
        Libc::POLL.call(POLL_SET, WATCHED.size, 0)
      end

      private

      def left_a_file_open?
        unused_descriptors != @unused_descriptors && (!@from_setup || WATCHED.any? { |each| writes_a_file?(each) })
      end

      # A socket or a pipe cannot seek, and Ruby does not buffer what it writes to one.
      def writes_a_file?(descriptor)
        Libc::LSEEK.call(descriptor, 0, IO::SEEK_CUR) >= 0 &&
          Libc::FCNTL.call(descriptor, Libc::F_GETFL).anybits?(File::WRONLY | File::RDWR)
      end

      def leave(exit_code)
        flush
        Request.leave(exit_code)
      end
    end
  end
end
