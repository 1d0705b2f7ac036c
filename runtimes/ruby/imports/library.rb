# frozen_string_literal: true

require_relative "changes"

module Toolcell
  module Imports
    # A library that is loaded, but whose traces can be taken away and put back.
    class Library
      SHOWN = [] # In the order of their showing.

      class << self
        # What a library may read as it loads.
        def surroundings
          [ENV.to_h, $VERBOSE, $DEBUG, Warning[:deprecated], $stdin, $stdout, $stderr, $/, $\,
           Encoding.default_external, Encoding.default_internal]
        end

        def word(name) = name[/[\w-]*/]

        def hide_all = (SHOWN.pop.changes.reverse_each { |change| change.hide.call } until SHOWN.empty?)
      end

      attr_reader :name, :changes, :files, :gem_paths, :weight

      # Loads it, in the block, on top of the libraries that it `needs`. The block returns its Changes.
      def initialize(name, needs)
        @name, @needs = name, needs
        @surroundings, @load_path = Library.surroundings, $LOAD_PATH.dup
        raise "its dependencies conflict" unless needs.all?(&:show)

        changes = yield
        @changes, @files, @gem_paths = changes.to_a, changes.files, $LOAD_PATH - @load_path
        @words = each_library.map { |library| Library.word(library.name) }
        @weight = Imports.weight(each_library.flat_map(&:files).uniq)
        SHOWN << self
        Library.hide_all
      end

      # This one, and all that it needs.
      def each_library(&block)
        @family ||= [self, *@needs.flat_map { |library| library.each_library.to_a }].uniq
        @family.each(&block)
      end

      # False if loading it now might give something else than it gave in the parent.
      def require
        !SHOWN.include?(self) && Library.surroundings == @surroundings && !shadowed? && !half_loaded? && show
      end

      def show
        return true if SHOWN.include?(self)
        return false unless @needs.all?(&:show) && @changes.all? { |change| change.possible.call }

        @changes.each { |change| change.show.call }
        SHOWN << self
        true
      end

      private

      # Whether the `require` comes from one of its own files, which Ruby is loading anew.
      def half_loaded? = (caller_locations.map(&:path) & (@family - SHOWN).flat_map(&:files)).any?

      # Whether a folder that is new on the load path, such as the tool's, has a file of the same name.
      def shadowed?
        return true unless (@load_path - $LOAD_PATH).empty?

        folders = $LOAD_PATH - @load_path - (SHOWN + @family).flat_map(&:gem_paths)
        folders.any? { |folder| Dir.children(folder).any? { |file| @words.include?(Library.word(file.b)) } }
      rescue SystemCallError
        true
      end
    end
  end
end
