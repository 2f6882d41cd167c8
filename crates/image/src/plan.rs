/// A vision encoder's patch size, and its limits on an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The side of a patch, in pixels.
    pub patch: usize,
    /// The side of the square of patches that merge into one token.
    pub merge: usize,
    /// The most tokens for one image, marker tokens included. At least 4.
    pub max_tokens: usize,
    /// An image with fewer pixels is scaled up to this many.
    pub min_pixels: usize,
}

/// The size that an image is resized to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The geometry of the vision encoder that the plan is for.
    pub geometry: Geometry,
    /// Rows and columns of patches.
    pub patches: [usize; 2],
}

impl Geometry {
    /// An image keeps its size, in whole patches, unless that has too few pixels or too many tokens.
    pub fn plan(self, width: usize, height: usize) -> Plan {
        let mut size = [height, width].map(|side| side as f64);
        let scale = (self.min_pixels as f64 / (size[0] * size[1])).sqrt();
        if scale > 1.0 {
            size = size.map(|side| (side * scale).trunc());
        }
        let whole = Plan { geometry: self, patches: size.map(|side| (side as usize).div_ceil(self.patch)) };
        if whole.tokens() <= self.max_tokens {
            whole
        } else {
            Plan { patches: self.largest_fit(size), ..whole }
        }
    }

    /// Solves `rows * (columns + 1) + 2 = max_tokens` at the image's aspect ratio.
    fn largest_fit(self, size @ [height, width]: [f64; 2]) -> [usize; 2] {
        let budget = self.max_tokens - 2;
        let ratio = height / width;
        let token_side = (self.patch * self.merge) as f64;
        let columns = (budget as f64 / ratio + 0.25).sqrt() - 0.5;
        let rows = ratio * columns;
        if columns < 1.0 {
            [budget / 2 * self.merge, self.merge]
        } else if rows < 1.0 {
            [self.merge, (budget - 1) * self.merge]
        } else {
            let scale = f64::min(columns.floor() * token_side / width, rows.floor() * token_side / height);
            size.map(|side| ((side * scale / self.patch as f64) as usize).max(1))
        }
    }

    /// An upper bound on the patches of any image.
    pub fn max_patches(self) -> usize {
        self.max_tokens * self.merge * self.merge
    }
}

impl Plan {
    /// Rows and columns of tokens.
    pub fn grid(self) -> [usize; 2] {
        self.patches.map(|side| side.div_ceil(self.geometry.merge))
    }

    /// The tokens that the image takes in a prompt: the grid, a marker after each row, and one at either end.
    pub fn tokens(self) -> usize {
        let [rows, columns] = self.grid();
        rows * (columns + 1) + 2
    }
}
