<?php

declare(strict_types=1);

namespace Toolcell;

/**
 * Warm imports, for libraries on the include path that register an autoloader.
 *
 * The parent compiles each class inside a closure, where it stays undeclared. The closure is called
 * at the moment when the library's autoloader would have read the class's file.
 */
final class WarmImports
{
    /** @var array<string, array{string, string, \Closure}> by class: its autoloader's file, its own, its declaration */
    public static array $classes = [];
    /** @var array<string, mixed> the files that the parent was given, and those that they include */
    public static array $known = [];
    /** @var list<string> the include path's folders, each with its last "/". None if the feature is off */
    private static array $folders = [];
    private static int $reportedFiles = 0;

    public static function start(): void
    {
        if (getenv('TOOLCELL_IMPORTS') === false) {
            return;
        }
        $names = WarmParent::takeNames('TOOLCELL_IMPORTS');
        $folders = array_filter(array_map(realpath(...), explode(PATH_SEPARATOR, get_include_path())));
        self::$folders = array_map(fn (string $folder) => "$folder/", array_values($folders));
        self::$known = array_flip(get_included_files());
        if ($names) {
            require __DIR__ . '/ClassCompiler.php';
            ClassCompiler::compileLibraries($names);
        }
    }

    /** An autoloader. False if the program's own autoloaders might not load the parent's file. */
    public static function declare(string $class): bool
    {
        if (!$entry = self::$classes[strtolower($class)] ?? null) {
            return false;
        }
        [$autoloader, $file, $declaration] = $entry;
        foreach (self::autoloaderFiles() as $other) {
            if ($other === $autoloader) {
                require Source::provide($file, ''); // For `require_once` and `get_included_files`.
                $declaration();
                return true;
            }
            if (!isset(self::$known[$other])) {
                break;
            }
        }
        return false;
    }

    /** Tells the server if the program has used a library that the parent was not given. */
    public static function report(): void
    {
        if (!self::$folders || count(spl_autoload_functions()) <= Packages::$autoloaders + 1) {
            return;
        }
        $libraries = array_filter(self::autoloaderFiles(), self::nameOf(...));
        $files = get_included_files();
        if (!array_diff_key(array_flip($libraries), self::$known) || count($files) === self::$reportedFiles) {
            return;
        }
        self::$reportedFiles = count($files);
        $installed = array_filter($files, self::nameOf(...));
        $own = array_filter($files, fn (string $file) => str_starts_with($file, getenv('TOOLCELL_SCRATCH') . '/'));
        $source = implode(array_map(fn (string $file) => @file_get_contents($file), $own));
        $lines = '';
        foreach (array_filter(array_map(self::nameOf(...), $installed)) as $name) {
            $lines .= str_contains($source, $name) ? "$name " . count($installed) . "\n" : '';
        }
        @file_put_contents(getenv('TOOLCELL_SCRATCH') . '/imports', $lines);
    }

    /** What a program passes to `require` to get this file, if it is installed. */
    public static function nameOf(string $file): ?string
    {
        foreach (self::$folders as $folder) {
            if (str_starts_with($file, $folder)) {
                return substr($file, strlen($folder));
            }
        }
        return null;
    }

    /** @return list<string> the file of each autoloader that runs after the harness's */
    public static function autoloaderFiles(): array
    {
        $files = [];
        foreach (spl_autoload_functions() as $function) {
            $file = self::fileOf($function);
            $files = $file === dirname(__DIR__) . '/harness.php' ? [] : [...$files, $file];
        }
        return $files;
    }

    public static function fileOf(mixed $function): string
    {
        return $function instanceof \Closure ? (string) (new \ReflectionFunction($function))->getFileName() : '';
    }
}
