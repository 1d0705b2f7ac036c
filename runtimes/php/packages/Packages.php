<?php

declare(strict_types=1);

namespace Toolcell;

/** A tool's own Composer packages: fetch.php installs them, and build.php lists their classes. */
final class Packages
{
    public const CLASS_LIST = 'classes.txt';

    /** How many autoloaders the packages registered. */
    public static int $autoloaders = 0;
    /** Classes that were declared after this one are the tool's. */
    public static string $lastClass = EntryPoint::class;
    /** Composer names this class anew for each set of packages. */
    private static string $initializer = '';
    private static ?object $loader = null;

    public static function preload(): void
    {
        $folder = getenv('TOOLCELL_CELL') . '/packages';
        $list = $folder . '/' . self::CLASS_LIST;
        if (!is_file($list)) {
            return;
        }
        try {
            self::refresh();
            foreach (file($list, FILE_IGNORE_NEW_LINES) as $class) {
                @class_exists($class);
            }
        } catch (\Throwable) {
            // The tool meets this again if it needs that class, and reports it.
        }
        error_clear_last();
        // Otherwise each child would collect, and copy every page that it visits.
        gc_collect_cycles();
        self::$autoloaders = count(spl_autoload_functions());
        $classes = get_declared_classes();
        self::$lastClass = end($classes);
    }

    /** Registers the packages' autoloader. A session's packages can change between two steps. */
    public static function refresh(): void
    {
        $folder = getenv('TOOLCELL_CELL') . '/packages';
        $autoload = "$folder/vendor/autoload.php";
        $text = is_file($autoload) ? file_get_contents($autoload) : '';
        if (!preg_match('/ComposerAutoloaderInit\w+/', $text, $found) || $found[0] === self::$initializer) {
            return;
        }
        if (!self::$initializer) {
            // For a tool that says `require 'vendor/autoload.php'` out of habit.
            set_include_path(get_include_path() . PATH_SEPARATOR . $folder);
        }
        self::$initializer = $found[0];
        if (!class_exists($found[0], false)) { // Composer's `require_once` would skip the new file.
            require "$folder/vendor/composer/autoload_real.php";
        }
        self::$loader?->unregister();
        self::$loader = require $autoload;
        self::$loader->register(true);
    }
}
