# frozen_string_literal: true

module Toolcell
  # Warm imports: `require` shows a library that the parent has loaded and hidden, and tells the
  # server about those that it had to load.
  module Imports
    NAME = %r{\A(?!.*(\.\.|/[./]))\w[\w./@:-]{0,127}\z}
    SCRATCH = ENV.fetch("TOOLCELL_SCRATCH")
    STANDARD = RbConfig::CONFIG.values_at("rubylibdir", "rubyarchdir").freeze

    @libraries = {} # The hidden ones, by the name that `require` takes.
    @files = {} # The main file of each library that is known to have been loaded.
    @weights = {} # What this call has asked for.
    @depth = 0
    @lock = Monitor.new

    class << self
      attr_reader :libraries

      def start
        @names = ENV.delete("TOOLCELL_IMPORTS")&.split(",") or return
        $LOADED_FEATURES.each { |file| @files[File.basename(file, ".rb")] = file if File.dirname(file) == STANDARD[0] }
        wrap_require
        return if @names.empty?

        require_relative "loader"
        @libraries = nested { Loader.new(@names.grep(NAME)).run }
      end

      # Yields to Ruby's own `require`, unless the parent has the library.
      def import(name, &plain_require)
        return yield unless String === name
        # Once a library has been shown, Ruby would index every loaded file again to give this answer.
        return false if @files.key?(name) && $LOADED_FEATURES.include?(@files[name])

        library = @libraries[name]
        return load_cold(name, &plain_require) unless library && @lock.synchronize { library.require }

        library.each_library { |shown| @files[shown.name] = shown.files.last }
        note(name, library.weight)
        true
      end

      def weight(files) = files.all? { |file| file.start_with?(*STANDARD) } ? 0 : files.size

      private

      def wrap_require
        plain_require = Kernel.instance_method(:require)
        Kernel.remove_method(:require)
        Kernel.define_method(:require) { |path| Imports.import(path) { plain_require.bind_call(self, path) } }
        Kernel.send(:private, :require)
      end

      # What is required meanwhile is not the program's own choice.
      def nested
        @depth += 1
        yield
      ensure
        @depth -= 1
      end

      def load_cold(name, &plain_require)
        count = $LOADED_FEATURES.size
        loaded = nested(&plain_require)
        files = $LOADED_FEATURES.drop(count)
        note(name, weight(files)) if loaded && files.any? && !files.last.start_with?("#{SCRATCH}/")
        loaded
      end

      def note(name, weight)
        return unless @depth.zero? && name.ascii_only? && NAME.match?(name)

        @weights[name] = weight
        @missed ||= !@names.include?(name)
        File.write("#{SCRATCH}/imports", @weights.map { |row| "#{row.join(" ")}\n" }.join) if @missed
      rescue SystemCallError
        nil
      end
    end
  end
end
