# frozen_string_literal: true

module Toolcell
  # A tool's own gems: fetch.rb downloads them, build.rb installs them, and the parent loads them.
  module Packages
    FOLDER = "#{ENV.fetch("TOOLCELL_CELL")}/packages".freeze
    DOWNLOADS = "#{ENV.fetch("TMPDIR")}/gems".freeze
    # A line for each gem, after those that it needs: name, version, and perhaps a file to require.
    LIST = "gems.txt"

    class << self
      def download(name) = "#{DOWNLOADS}/#{name}.gem"

      def rows(path) = File.readlines(path).map(&:split)

      def activate
        @activated = listed
        each_gem { |name, version| gem name, version }
      end

      # A session's gems can change between two steps.
      def refresh
        return if listed == @activated

        Gem.clear_paths
        (listed - @activated).each do |name, version|
          old = Gem.loaded_specs[name]&.version
          next if old.nil? || old.to_s == version

          warn "Note: #{name} #{version} is installed, but this session has already loaded version #{old}. " \
               "For #{version}, open a new session that has it in `dependencies`."
        end
        activate
      end

      def preload
        each_gem { |_name, _version, feature| require feature if feature }
      end

      private

      def listed = File.exist?("#{FOLDER}/#{LIST}") ? rows("#{FOLDER}/#{LIST}") : []

      def each_gem
        listed.each do |row|
          yield row
        rescue Exception # rubocop:disable Lint/RescueException
          next # The tool's own `require` meets this again, and reports it.
        end
      end
    end
  end
end
