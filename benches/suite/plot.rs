//! The bar chart for docs/performance.md.

use std::path::Path;

/// Each bar is a label, a ratio, and whether it is ours.
pub fn write(title: &str, bars: &[(String, f64, bool)]) {
    let longest = bars.iter().map(|(_, ratio, _)| *ratio).fold(1.0, f64::max);
    let top = |position: usize| 44 + position * 26 + position / 3 * 14;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"640\" height=\"{}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n<text x=\"12\" y=\"24\" font-size=\"15\" font-weight=\"bold\">{title}</text>\n",
        top(bars.len())
    );
    for (position, (label, ratio, is_ours)) in bars.iter().enumerate() {
        let (y, width, colour) =
            (top(position), ratio / longest * 400.0, if *is_ours { "#1f6feb" } else { "#9aa4b1" });
        svg += &format!(
            "<text x=\"172\" y=\"{baseline}\" text-anchor=\"end\">{label}</text>\
             <rect x=\"180\" y=\"{y}\" width=\"{width:.0}\" height=\"20\" fill=\"{colour}\"/>\
             <text x=\"{:.0}\" y=\"{baseline}\">{ratio:.1}x</text>\n",
            width + 186.0,
            baseline = y + 15,
        );
    }
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("throughput.svg");
    std::fs::write(&path, svg + "</svg>\n").unwrap();
    println!("\nThe plot is in {}", path.display());
}
