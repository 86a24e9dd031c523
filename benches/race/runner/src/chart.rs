//! The CPU that each client spends on a record, as an SVG with one panel for each workload.

use crate::peers::{FENCEPOST, FLOOR};
use crate::standings::Standings;

/// The workloads whose headline is CPU.
pub const CHARTED: [&str; 3] = ["txn-small", "txn-1k-lz4", "consume"];
const ROW: usize = 20;
const BARS_AT: f64 = 110.0;
const LONGEST_BAR: f64 = 440.0;

pub fn draw(results: &[Standings]) -> String {
    let (mut shapes, mut y) = (String::new(), 0);
    for standings in results.iter().filter(|standings| CHARTED.contains(&standings.workload.name)) {
        let entries = standings.entries.iter();
        let mut bars: Vec<_> = entries.filter_map(|it| Some((it.peer.name, it.median()?.cpu_ns_per_record))).collect();
        bars.sort_by(|a, b| a.1.total_cmp(&b.1));
        let most = bars.last().map_or(1.0, |(_, cpu)| *cpu);

        y += ROW * 3 / 2;
        let title = format!("{}: CPU for each record, in ns (less is better)", standings.workload.name);
        shapes += &format!("<text x='10' y='{y}' font-weight='bold'>{title}</text>\n");
        for (name, cpu) in bars {
            y += ROW;
            let (top, width) = (y - 12, cpu / most * LONGEST_BAR);
            let fill = match name {
                _ if name == FENCEPOST.name => "#1f6feb",
                _ if name == FLOOR.name => "#d0d7de",
                _ => "#8c959f",
            };
            shapes += &format!(
                "<text x='10' y='{y}'>{name}</text>\
                 <rect x='{BARS_AT}' y='{top}' width='{width:.0}' height='15' fill='{fill}'/>\
                 <text x='{:.0}' y='{y}'>{cpu:.0}</text>\n",
                BARS_AT + width + 6.0
            );
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='620' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{shapes}</svg>\n",
        y + ROW
    )
}
