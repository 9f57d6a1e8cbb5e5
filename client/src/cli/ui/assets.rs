//! The page's files, which are compiled into the program.

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "api.js",
    "base.css",
    "chart.js",
    "commands.js",
    "detail.css",
    "detail.js",
    "dom.js",
    "facts.js",
    "fleet.js",
    "format.js",
    "grid.js",
    "history.js",
    "icon.svg",
    "index.html",
    "main.js",
    "output.js",
    "overview.css",
    "overview.js",
    "poll.js",
    "processes.js",
    "row.js",
    "text.js",
];

/// The content type and the text.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let name = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (_, text) = FILES.iter().find(|file| file.0 == name)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "css" => "text/css; charset=utf-8",
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    Some((content_type, text))
}
