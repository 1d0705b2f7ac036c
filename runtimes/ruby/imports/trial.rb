# frozen_string_literal: true

module Toolcell
  module Imports
    # Loads a library in a process that may die, to learn whether the parent can load and hide it.
    module Trial
      SECONDS = 5
      # A library that calls one of these as it loads has an effect, or differs from run to run.
      UNREPEATABLE = %i[at_exit trap set_trace_func trace_var rand srand urandom new_seed random_bytes random_number
                        shuffle shuffle! sample now clock_gettime pid pwd getwd chdir mkdir umask setrlimit
                        system spawn popen fork `].to_set
      # RubyGems is not the library, and SecureRandom draws a byte only to see that it can.
      EXCUSED = %r{/rubygems(\.rb|/(?!core_ext))|\.gemspec\z|\A#{Regexp.escape(STANDARD.first)}/securerandom\.rb}

      class << self
        # The words that the block returns, or nil if it prints, fails, exits or hangs.
        def run(&block)
          reader, writer = IO.pipe
          child = fork_trial or answer(writer, &block)
          writer.close
          reader.readpartial(65_536)[/\Apassed ([ -~]*)\n\z/n, 1]&.split if IO.select([reader], nil, nil, SECONDS)
        rescue EOFError, SystemCallError
          nil
        ensure
          [reader, writer].each { |stream| stream&.close }
          Process.wait(child) if child
        end

        # Raises if the block does something that Changes would not see.
        def watch(members, &load)
          objects = reachable(members.flat_map { |old| old.constants.values + old.variables.values })
          members.each { |old| objects[old.mod] = [] }
          before = process_state
          calls = []
          trace = TracePoint.new(:call, :c_call) { |call| calls << call.method_id if unrepeatable?(call, objects) }
          trace.enable(&load)
          raise "it calls #{calls.first}" if calls.any?
          raise "it changes the process" unless process_state == before
          raise "it changes an object" unless objects.all? { |object, old| identical?(old, contents(object)) }
        end

        private

        # Since Ruby 3.3, Process.fork starts the parent's timer thread anew. After a few trials its id
        # would be too high for the cell to shield. Only Ruby can clean up after other threads, though.
        def fork_trial
          return Process.fork unless Thread.list.one?

          STDOUT.flush
          child = Libc.function("fork").call
          raise SystemCallError.new("fork", Fiddle.last_error) if child.negative?

          child.nonzero?
        end

        def answer(writer)
          # A cell's first processes cannot be sent signals, so this one sets its own time limit.
          trap("ALRM", "SYSTEM_DEFAULT")
          Libc.function("alarm", :int).call(SECONDS)
          GC.disable
          (0..WarmParent::CHANNEL.fileno).each { |descriptor| Libc::DUP3.call(writer.fileno, descriptor, 0) }
          words = yield
          [STDOUT, STDERR].each(&:flush)
          writer.syswrite("passed #{words.join(" ")}\n")
        ensure
          Process.exit!(0)
        end

        def process_state
          [Library.surroundings, Thread.list, Shutdown.unused_descriptors, Gem::Specification.unresolved_deps.keys,
           $LOAD_PATH - Gem.loaded_specs.each_value.flat_map(&:full_require_paths) - STANDARD,
           $PROGRAM_NAME, STDOUT.sync, Thread.abort_on_exception]
        end

        def unrepeatable?(call, objects)
          suspect = case call.method_id
                    when :write then IO === call.self || File.equal?(call.self)
                    when :bytes then Random === call.self || Random.equal?(call.self)
                    when :undef_method, :deprecate_constant, :extend
                      call.event == :c_call && objects.key?(call.self)
                    when :singleton_method_added
                      objects.key?(call.self) && !objects.key?(call.self.singleton_class)
                    else UNREPEATABLE.include?(call.method_id)
                    end
          suspect && caller_locations(2, 2).none? { |place| place.path&.match?(EXCUSED) }
        end

        # Each object that the roots lead to, with what it holds now.
        def reachable(roots)
          objects = {}.compare_by_identity
          until roots.empty?
            object = roots.pop
            roots.concat(objects[object] = contents(object)) unless objects.key?(object)
          end
          objects
        end

        def contents(object)
          return [] if Module === object || !(Kernel === object)

          held = object.instance_variables.map { |name| object.instance_variable_get(name) } << object.frozen?
          case object
          when Hash then held + object.flatten
          when Array, Struct then held + object.to_a
          when String then held << object.hash
          else held
          end
        end

        def identical?(old, new) = old.size == new.size && old.each_index.all? { |index| old[index].equal?(new[index]) }
      end
    end
  end
end
